"""What both dashboards are made of. They use no recording rule, so they work wherever they are imported."""

import string
from collections.abc import Mapping

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models

SOURCE = kinds.DataSourceRef(type_val="prometheus", uid="${datasource}")
MODEL = 'model=~"$model"'
REFERENCE = 'reference=~"$reference"'
PAIR = f"{MODEL}, {REFERENCE}"
OR_ZERO = " or on () vector(0)"


def rate(metric: str, where: str = "", by: str = "") -> str:
    grouping = f" by ({by}) " if by else ""
    return f"sum{grouping}(rate(driftline_{metric}{f'{{{where}}}' if where else ''}[$__rate_interval]))"


def quantile(level: float, histogram: str, where: str = "", by: str = "") -> str:
    return f"histogram_quantile({level}, {rate(f'{histogram}_bucket', where, f'{by}, le' if by else 'le')})"


def query(expression: str, legend: str = "", index: int = 0) -> prometheus.Dataquery:
    letter = string.ascii_uppercase[index]
    return prometheus.Dataquery().datasource(SOURCE).ref_id(letter).expr(expression).legend_format(legend)


def graph(
    title: str, description: str, unit: str, lines: Mapping[str, str], span: int = 8
) -> timeseries.Panel:
    """`lines` are queries by their legends."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(kinds.LegendDisplayMode.LIST)
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .targets([query(each, name, index).range() for index, (name, each) in enumerate(lines.items())])
        .unit(unit)
        .axis_soft_min(0)
        .legend(legend.placement(kinds.LegendPlacement.BOTTOM))
        .tooltip(
            common.VizTooltipOptions().mode(kinds.TooltipDisplayMode.MULTI).sort(kinds.SortOrder.DESCENDING)
        )
        .span(span)
        .height(8)
    )


def figure(title: str, description: str, unit: str, expression: str, legend: str = "") -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .with_target(query(expression, legend).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(kinds.BigValueGraphMode.NONE)
        .thresholds(steps("text"))
        .unit(unit)
        .span(4)
        .height(4)
    )


def steps(base: str, *above: tuple[float, str]) -> dashboard.ThresholdsConfig:
    levels = [models.Threshold(color=base), *(models.Threshold(value, color) for value, color in above)]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(levels)


def to_page(title: str, path: str = "") -> dashboard.DashboardLink:
    link = dashboard.DashboardLink(title).type(models.DashboardLinkType.LINK)
    return link.url("${page:raw}/" + path).target_blank(True)


def board(title: str, uid: str, description: str) -> dashboard.Dashboard:
    others = (
        dashboard.DashboardLink("Driftline").type(models.DashboardLinkType.DASHBOARDS).tags(["driftline"])
    )
    return (
        dashboard.Dashboard(f"Driftline: {title}")
        .uid(uid)
        .description(description)
        .tags(["driftline"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .links(
            [
                others.keep_time(True).include_vars(True),
                to_page("Verdicts in words"),
                to_page("Findings", "findings"),
            ]
        )
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_choice("model", '{__name__=~"driftline_(verdict|shadows_total)"}'))
        .with_variable(_choice("reference", f'{{__name__=~"driftline_(verdict|shadows_total)", {MODEL}}}'))
        .with_variable(_address("http://localhost:9464"))
    )


def _choice(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(models.VariableOption(text="All", value="$__all"))
    )


def _address(default: str) -> dashboard.TextBoxVariable:
    return (
        dashboard.TextBoxVariable("page")
        .label("Admin port")
        .description("Where your browser reaches Driftline's page, for the links to findings.")
        .default_value(default)
        .current(models.VariableOption(text=default, value=default))
    )
