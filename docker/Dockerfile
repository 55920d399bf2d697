FROM python:3.14-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY app /source/app
COPY connectors /source/connectors
COPY engine /source/engine
COPY sql /source/sql
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[apprise]' \
    && rm -r /source \
    && useradd --uid 10001 --create-home remwatch \
    && install --directory --owner remwatch /data

# Kernels are compiled for the processor that runs them, so their cache goes in the volume and not in the image.
ENV NUMBA_CACHE_DIR=/data/.kernels
USER 10001
WORKDIR /data
VOLUME /data
ENTRYPOINT ["remwatch"]
CMD ["--help"]
