# docker build -t driftline .                                   the proxy alone
# docker build -t driftline --build-arg EXTRAS=transformers .   with the bundled engine
FROM python:3.12-slim AS build
ARG EXTRAS=""
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY proxy /source/proxy
COPY backends /source/backends
RUN python -m venv /opt/driftline \
    && /opt/driftline/bin/pip install --no-cache-dir -c /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}"

FROM python:3.12-slim
RUN useradd --create-home --uid 10001 driftline
COPY --from=build /opt/driftline /opt/driftline
USER 10001
WORKDIR /home/driftline
# Inside a container, loopback is out of reach. The admin port then needs DRIFTLINE_ADMIN_TOKEN.
ENV PATH=/opt/driftline/bin:$PATH DRIFTLINE_HOST=0.0.0.0
EXPOSE 8080 9464
ENTRYPOINT ["driftline"]
CMD ["serve"]
