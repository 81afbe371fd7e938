# The sidecar alone: see docs/containers.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p datasync && install -D target/release/datasync /out/datasync

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/datasync --shell /usr/sbin/nologin datasync \
    && install -d -m 700 -o datasync /var/lib/datasync \
    && install -d /etc/datasync/secrets
COPY --from=build /out/datasync /usr/bin/datasync

ENV DATASYNC_LISTEN=0.0.0.0:9847 DATASYNC_SECRETS_DIR=/etc/datasync/secrets DATASYNC_SPOOL_DIR=/var/lib/datasync
# Kubernetes can only tell from a number that it isn't root.
USER 10001:10001
EXPOSE 9847
HEALTHCHECK --timeout=10s CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9847/readyz"]
ENTRYPOINT ["datasync"]
CMD ["run"]
