# The same image as image/build makes, for machines that have Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo rustc --locked --release --package ballast --bin ballast -- -C target-feature=+crt-static

FROM scratch
COPY --from=build /source/target/release/ballast /ballast
USER 65532:65532
ENTRYPOINT ["/ballast"]
