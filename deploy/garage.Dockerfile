# Garage's own image has no shell to run a first-start script with.
FROM alpine:3.22
COPY --from=dxflrs/garage:v2.2.0 /garage /usr/local/bin/garage
COPY garage.sh /usr/local/bin/garage.sh
ENV GARAGE_CONFIG_FILE=/data/garage.toml
WORKDIR /data
ENTRYPOINT ["sh", "/usr/local/bin/garage.sh"]
