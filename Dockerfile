# Compiles for the platform that the image is for. It uses nothing of BuildKit's, so that every builder takes it.
ARG RUST=docker.io/library/rust:1.95-bookworm
FROM $RUST AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --workspace --bin pgkeel-operator --bin pgkeel-webhook --bin pgkeel-agent \
  && mkdir /out \
  && cd "target/$(rustc --print host-tuple)/release" \
  && cp pgkeel-operator pgkeel-webhook pgkeel-agent /out/

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
