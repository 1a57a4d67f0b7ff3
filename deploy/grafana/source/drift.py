"""Is the primary serving the model, and if not, since when, where and why?"""

from grafana_foundation_sdk.builders import common, heatmap, statetimeline, table, text, timeseries
from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, Dashboard, FieldColor, Row
from grafana_foundation_sdk.models import common as kinds
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.text import TextMode

from deploy.grafana.source.parts import (
    MODEL,
    PAIR,
    SOURCE,
    board,
    figure,
    graph,
    quantile,
    query,
    rate,
    steps,
    to_page,
)
from proxy.verdict.explanation import ADVICE

_NAME = "{{model}} / {{reference}}"
_STATES = {"ok": "green", "inconclusive": "yellow", "mild drift": "orange", "severe drift": "red"}
_STATE = f"""max by (model, reference) (
  0 * (driftline_verdict{{verdict="ok", {PAIR}}} == 1)
  or 1 * (driftline_verdict{{verdict="inconclusive", {PAIR}}} == 1)
  or 2 * (driftline_verdict{{verdict="drift", {PAIR}}} == 1)
  or 3 + 0 * driftline_drift_share_ratio{{severity="severe", {PAIR}}}
)"""
_BACKENDS = f'{MODEL}, backend=~"primary|$reference"'


def dashboard() -> Dashboard:
    now = figure("Verdict", "Only a severe drift needs anyone at night.", "none", _STATE, _NAME)
    now.mappings(_named_states()).color_mode(kinds.BigValueColorMode.BACKGROUND).no_value(
        "Nothing checked yet"
    )
    now.text_mode(kinds.BigValueTextMode.VALUE_AND_NAME).data_links(
        [to_page("Why, and what to do", "?" + _of_series())]
    )
    return (
        board(
            "Drift", "driftline-drift", "Whether the primary gives the model's true answers, and if not, why."
        )
        .annotation(_engine_changes())
        .with_panel(now.span(8).height(6))
        .with_panel(_causes())
        .with_panel(_timeline())
        .with_panel(_advice())
        .with_row(Row("Divergence"))
        .with_panel(_against_tolerance("gap", "Greedy answers: logprob gap"))
        .with_panel(_against_tolerance("sampler|logprobs|cosine", "Sampled answers, logprobs and embeddings"))
        .with_panel(_findings())
        .with_panel(_heat("logprob_gap", "Logprob gap of each greedy answer"))
        .with_panel(_heat("excess_surprisal", "Excess surprisal of each sampled answer"))
        .with_row(Row("Where"))
        .with_panel(_divergence_by("replica"))
        .with_panel(_findings_by("replica"))
        .with_panel(_divergence_by("prompt_length"))
        .with_panel(_findings_by("prompt_length"))
        .with_row(Row("Primary against reference"))
        .with_panel(_latency("e2e_request_latency_seconds", "Time to the last byte"))
        .with_panel(_latency("time_to_first_token_seconds", "Time to the first token"))
        .with_panel(_latency("request_time_per_output_token_seconds", "Time per token"))
    )


def _of_series() -> str:
    return "model=${__field.labels.model:percentencode}&reference=${__field.labels.reference:percentencode}"


def _named_states() -> list[models.ValueMapping]:
    states = enumerate(_STATES.items())
    return [models.ValueMap({str(n): models.ValueMappingResult(name, color) for n, (name, color) in states})]


def _causes() -> table.Panel:
    key = "model, reference, cause"
    shares = f"max by ({key}, severity) (driftline_drift_share_ratio{{{PAIR}}})"
    replicas = f"max by ({key}, replica) (driftline_replica_drift{{{PAIR}}})"
    worst = f"topk by ({key}) (1, {shares})"
    rows = f"({replicas} * on ({key}) group_left (severity) {worst}) or on ({key}) {worst}"
    since = (
        f"0 * ({rows}) + on ({key}) group_left () 1000 * min by ({key}) (driftline_drift_start_time_seconds)"
    )
    names = {"cause": "Cause", "severity": "Severity", "Value #A": "Affected", "Value #B": "Since"}
    names |= {"replica": "Only on replica", "model": "Model", "reference": "Reference"}
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(names)},
        "renameByName": names,
    }
    fields = "&".join(f"{name}=${{__data.fields.{names[name]}:percentencode}}" for name in key.split(", "))
    link = to_page("Its findings", f"findings?{fields}").build()
    return (
        table.Panel()
        .title("Causes")
        .description("Click a cause for its findings.")
        .datasource(SOURCE)
        .targets(
            [
                query(each, index=n).instant().format(PromQueryFormat.TABLE)
                for n, each in enumerate([rows, since])
            ]
        )
        .with_transformation(models.DataTransformerConfig("merge", options={}))
        .with_transformation(models.DataTransformerConfig("organize", options=layout))
        .override_by_name("Affected", [models.DynamicConfigValue("unit", "percentunit")])
        .override_by_name("Since", [models.DynamicConfigValue("unit", "dateTimeAsIso")])
        .override_by_name("Cause", [models.DynamicConfigValue("links", [link])])
        .no_value("None")
        .span(16)
        .height(6)
    )


def _timeline() -> statetimeline.Panel:
    return (
        statetimeline.Panel()
        .title("Verdict over time")
        .datasource(SOURCE)
        .with_target(query(_STATE, _NAME).range())
        .mappings(_named_states())
        .color_scheme(FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("text"))
        .merge_values(True)
        .span(12)
        .height(8)
    )


def _advice() -> text.Panel:
    lines = "\n".join(f"- **{cause}**: {advice}" for cause, advice in ADVICE.items())
    return text.Panel().title("What to do").mode(TextMode.MARKDOWN).content(lines).span(12).height(8)


def _mean(where: str, by: str) -> str:
    above, below, count = (
        rate(f"part_{name}_total", f"{PAIR}, {where}", by)
        for name in ("divergence_above", "divergence_below", "readings")
    )
    return f"({above} - {below}) / ({count} > 0)"


def _tolerance(checks: str) -> str:
    return f'min by (model, reference, check) (driftline_tolerance{{{PAIR}, check=~"{checks}"}})'


def _against_tolerance(checks: str, title: str) -> timeseries.Panel:
    mean = _mean(f'dimension="all", check=~"{checks}"', "model, reference, check")
    lines = {f"{_NAME}: {{{{check}}}}": mean, f"tolerated, {_NAME}: {{{{check}}}}": _tolerance(checks)}
    dashed = [
        models.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]}),
        models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": "red"}),
    ]
    description = (
        "The mean, in nats a token. A few answers beyond the tolerance are no drift: the verdict decides."
    )
    return graph(title, description, "none", lines).interval("1m").override_by_query("B", dashed)


def _findings() -> timeseries.Panel:
    lines = {f"{_NAME}: {{{{check}}}}": "60 * " + rate("findings_total", PAIR, "model, reference, check")}
    panel = graph(
        "Findings a minute", "Answers that stood out, by check. Click a line to read them.", "short", lines
    )
    return (
        panel.interval("1m").no_value("None").data_links([to_page("Read them", "findings?" + _of_series())])
    )


def _heat(histogram: str, title: str) -> heatmap.Panel:
    counts = f"sum by (le) (increase(driftline_{histogram}_bucket{{{PAIR}}}[$__rate_interval]))"
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64)
    return (
        heatmap.Panel()
        .title(title)
        .description(
            "Two bands mean that only some of the traffic is affected. It needs a reference that scores."
        )
        .datasource(SOURCE)
        .with_target(query(counts, "{{le}}").range().format(PromQueryFormat.HEATMAP))
        .calculate(False)
        .color(colours)
        .filter_values(heatmap.FilterValueRange().le(1e-9))
        .interval("1m")
        .span(12)
        .height(8)
    )


def _divergence_by(dimension: str) -> timeseries.Panel:
    mean = _mean(f'dimension="{dimension}"', "model, reference, check, part")
    times = f"abs({mean}) / on (model, reference, check) group_left () {_tolerance('.+')}"
    lines = {f"{{{{part}}}}, {_NAME}": f"max by (model, reference, part) ({times})"}
    title = f"Divergence by {dimension.replace('_', ' ')}"
    panel = graph(title, "Of the worst check, as a multiple of its tolerance.", "suffix:x", lines, 12)
    line = common.GraphThresholdsStyleConfig().mode(kinds.GraphThresholdsStyleMode.DASHED)
    return panel.interval("1m").thresholds(steps("transparent", (1, "red"))).thresholds_style(line)


def _findings_by(dimension: str) -> timeseries.Panel:
    part, whole = (
        rate(f"part_{name}_total", f'{PAIR}, dimension="{dimension}"', "model, reference, part")
        for name in ("findings", "exchanges")
    )
    title, lines = (
        f"Findings by {dimension.replace('_', ' ')}",
        {f"{{{{part}}}}, {_NAME}": f"{part} / ({whole} > 0)"},
    )
    return graph(title, "The share of checked answers that stood out.", "percentunit", lines, 12).interval(
        "1m"
    )


def _latency(histogram: str, title: str) -> timeseries.Panel:
    lines = {
        f"{{{{backend}}}} p{level}": quantile(level / 100, histogram, _BACKENDS, "backend")
        for level in (50, 95)
    }
    return graph(
        title, "A reference that scores reads the answer in one pass, and streams nothing.", "s", lines
    )


def _engine_changes() -> AnnotationQuery:
    engines = f"driftline_engine_info{{{PAIR}}}"
    earlier = f"last_over_time({engines}[5m] offset $__interval)"
    side = "model, reference, side"
    return (
        AnnotationQuery()
        .name("Engine changes")
        .datasource(SOURCE)
        .enable(True)
        .icon_color("purple")
        .expr(f"({engines} unless on ({side}, build) {earlier}) and on ({side}) {earlier}")
        .title_format("The {{side}} is now {{build}}")
        .text_format(_NAME)
    )
