# Build from the top of the repository: docker build -f docker/Dockerfile -t pg-retrace .
FROM postgis/postgis:18-3.6

COPY . /src
WORKDIR /src
# The same steps as docs/install.md. The server's copy of PyTorch is the only one that is kept.
RUN scripts/system-packages scripts/packages.txt \
    && python3 -m venv /opt/pg-retrace \
    && /opt/pg-retrace/bin/pip install --no-cache-dir torch==2.13.0+cpu \
        --index-url https://download.pytorch.org/whl/cpu \
    && /opt/pg-retrace/bin/pip install --no-cache-dir . \
    && ln -s /opt/pg-retrace/bin/pg-retrace /usr/local/bin/ \
    && pg-retrace install \
    && /opt/pg-retrace/bin/pip uninstall --yes torch \
    && echo 'CREATE EXTENSION retrace CASCADE;' > /docker-entrypoint-initdb.d/20_retrace.sql \
    && rm -rf /src/build /var/lib/apt/lists/*
WORKDIR /
