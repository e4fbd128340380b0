FROM docker.io/library/rust:1.100-trixie AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
COPY examples/rust examples/rust
COPY tests/fuzz tests/fuzz
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    mkdir -p /out \
    && cargo rustc --locked --release --bin sqs-bridge -- -C target-feature=+crt-static \
    && cp target/release/sqs-bridge /etc/ssl/certs/ca-certificates.crt /out/

FROM scratch
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/sqs-bridge /sqs-bridge
USER 65532:65532
ENTRYPOINT ["/sqs-bridge"]
