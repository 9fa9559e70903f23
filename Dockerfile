FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY proxy proxy
RUN python -m venv /opt/onward && /opt/onward/bin/pip install --no-cache-dir '.[aws,otel,postgres]'
# Fetched now, so that a running container needs no network but its upstream.
RUN TIKTOKEN_CACHE_DIR=/opt/onward/vocabulary /opt/onward/bin/python -c \
    "from onward.tokenizer import load_vocabulary; load_vocabulary()"

FROM python:3.13-slim
RUN groupadd --gid 10001 onward \
    && useradd --uid 10001 --gid onward --home-dir /data --no-create-home onward \
    && install -d -o onward -g onward -m 700 /data
COPY --from=build /opt/onward /opt/onward
ENV PATH=/opt/onward/bin:$PATH \
    TIKTOKEN_CACHE_DIR=/opt/onward/vocabulary \
    ONWARD_HOST=0.0.0.0 \
    ONWARD_PORT=8787 \
    ONWARD_STORE=/data/onward.db
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8787
# Not urllib, which would follow HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['ONWARD_PORT']), timeout=4); c.request('GET', '/onward/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["onward"]
CMD ["serve"]
