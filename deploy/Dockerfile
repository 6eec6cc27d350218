# From the repository's root: docker build -f deploy/Dockerfile -t banditd .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY schemas schemas
COPY consumer consumer
COPY producer_sim producer_sim
RUN python -m venv /opt/banditd \
 && /opt/banditd/bin/pip install --no-cache-dir --constraint constraints.txt ".[avro,msk,protobuf]"

FROM python:3.12-slim
COPY --from=build /opt/banditd /opt/banditd
ENV PATH=/opt/banditd/bin:$PATH
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["banditd"]
CMD ["run", "--config", "/etc/banditd/banditd.toml"]
