# Any image with Go, a shell, mkdir and CA certificates will do.
ARG BUILDER=golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
ARG VERSION=""
ARG COMMIT=""
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=${VERSION} -X main.commit=${COMMIT}" -o /supervisor ./cmd/supervisor
# COPY keeps the mode only of a folder inside the one that it copies.
RUN mkdir /folders && mkdir -m 1777 /folders/tmp

FROM scratch
# Bodies that do not fit in memory_limit are parked in /tmp, whichever user this runs as.
COPY --from=build /folders/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /supervisor /usr/bin/supervisor
ENV PATH=/usr/bin SUPERVISOR_CONFIG=/etc/amqp-supervisor/supervisor.yaml
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["supervisor", "healthcheck"]
ENTRYPOINT ["supervisor"]
CMD ["run"]
