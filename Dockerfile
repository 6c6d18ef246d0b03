# The guardian and the owner's commands. docs/running.md says how to use this image.
FROM python:3.11-slim-bookworm

WORKDIR /usr/src/agent-mandate
COPY requirements.txt .
RUN python3 -m venv /opt/agent-mandate \
    && /opt/agent-mandate/bin/pip install --no-cache-dir --require-hashes -r requirements.txt
COPY . .
RUN /opt/agent-mandate/bin/pip install --no-cache-dir --no-deps --no-build-isolation .

# The code belongs to root, and this user can write only the home. A new volume copies its owner.
RUN groupadd --gid 8751 mandate \
    && useradd --uid 8751 --gid 8751 --no-create-home --shell /usr/sbin/nologin mandate \
    && install -d -o 8751 -g 8751 -m 700 /var/lib/agent-mandate
USER 8751:8751
ENV PATH=/opt/agent-mandate/bin:$PATH
ENV MANDATE_HOME=/var/lib/agent-mandate
WORKDIR /var/lib/agent-mandate
VOLUME /var/lib/agent-mandate

# Healthy means that it answers. A frozen guardian is healthy, since bots need it for their exits.
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python3", "-I", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8751); c.request('GET', '/health'); assert c.getresponse().status == 200"]

ENTRYPOINT ["mandate"]
CMD ["guard", "--listen", "0.0.0.0", "--allow-host", "guardian", "--password-file", "/run/secrets/password"]
