FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
# The tag leaves out the Snowflake driver's native library.
RUN CGO_ENABLED=0 go build -trimpath -tags minicore_disabled -ldflags "-s -w -X main.release=$VERSION" -o /out/auditfeed ./cmd/auditfeed \
 && mkdir -m 1777 /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/auditfeed"]
CMD ["run"]
