# The HTTP service on a CPU. The model is downloaded at the first start, so keep /models in a volume.
FROM python:3.11-slim
RUN pip install --no-cache-dir torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
COPY setup.cfg pyproject.toml README.md LICENSE /source/
COPY inksift /source/inksift
# The extra heif is left out, since the wheels of pillow-heif bundle an encoder under the GPL.
ARG EXTRAS=serve
RUN pip install --no-cache-dir "/source[${EXTRAS}]" && useradd inksift && install -d -o inksift /models
USER inksift
ENV HF_HOME=/models HF_HUB_DISABLE_TELEMETRY=1
VOLUME /models
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8000/health').raise_for_status()"]
ENTRYPOINT ["inksift", "serve", "--host", "0.0.0.0"]
