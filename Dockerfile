# docker build -t driftline .                  the proxy alone, with no torch
# docker build -t driftline --target engine .  with the bundled engine too
ARG PYTHON=python:3.11.13-slim-bookworm

FROM $PYTHON AS proxy-build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proxy proxy
COPY backends backends
RUN python -m venv /opt/driftline
RUN /opt/driftline/bin/pip install --no-cache-dir -c constraints.txt .

FROM proxy-build AS engine-build
RUN /opt/driftline/bin/pip install --no-cache-dir -c constraints.txt '.[embeddings]'

FROM $PYTHON AS runtime
RUN useradd --create-home --uid 10001 driftline \
    && install -d -o driftline -m 700 /var/lib/driftline /var/cache/huggingface
# Inside a container, loopback is out of reach. The page and the admin API then need DRIFTLINE_ADMIN_TOKEN.
ENV PATH=/opt/driftline/bin:$PATH \
    DRIFTLINE_HOST=0.0.0.0 \
    DRIFTLINE_DATA_DIR=/var/lib/driftline \
    HF_HOME=/var/cache/huggingface
USER 10001
WORKDIR /home/driftline
EXPOSE 8080 9464
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz')"]
ENTRYPOINT ["driftline"]
CMD ["serve"]

FROM runtime AS engine
COPY --from=engine-build /opt/driftline /opt/driftline

FROM runtime AS proxy
COPY --from=proxy-build /opt/driftline /opt/driftline
