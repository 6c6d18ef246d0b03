# Freqtrade beside the guardian. docs/running.md gives the steps.
name: mandate

x-ours: &ours
  build: ../..
  image: agent-mandate:local # One image, so that an upgrade reaches both services.
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  guardian:
    <<: *ours
    command:
      - guard
      - --listen=0.0.0.0
      - --allow-host=guardian
      - --password-file=/run/secrets/password
    restart: unless-stopped
    stop_grace_period: 30s
    volumes: ["home:/var/lib/agent-mandate"]
    secrets: [password]
    networks: [bots, outside] # No port is published.

  # The owner's commands: docker compose run --rm owner status
  owner:
    <<: *ours
    command: [status]
    profiles: [owner]
    healthcheck: { disable: true }
    logging: { driver: none } # `client add` prints a secret.
    volumes: ["home:/var/lib/agent-mandate"]
    network_mode: host # So that your browser reaches the signing page on 127.0.0.1.

  freqtrade:
    image: freqtradeorg/freqtrade:2026.9
    command:
      - trade
      - --config=/etc/freqtrade/base.json
      - --config=/run/secrets/client.json
      - --config=/etc/freqtrade/urls.json # Last, so that its URLs win.
      - --db-url=sqlite:////freqtrade/user_data/trades.sqlite
      - --strategy=${STRATEGY:-YourStrategy}
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      guardian: { condition: service_healthy }
    volumes:
      - ./user_data:/freqtrade/user_data
      - ../freqtrade.json:/etc/freqtrade/base.json:ro
      - ./urls.json:/etc/freqtrade/urls.json:ro
    secrets: [client.json]
    networks: [bots]

networks:
  # A bridge ends at this computer, so the guardian's port needs no encryption.
  bots: { driver: bridge, internal: true } # It has no route to the internet.
  outside: { driver: bridge }

volumes:
  home: {}

secrets:
  password: { file: secrets/password }
  client.json: { file: secrets/client.json }
