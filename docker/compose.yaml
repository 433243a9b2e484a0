# watchpost with a broker of its own. docs/deployment.md has the steps.
name: watchpost

services:
  watchpost:
    image: watchpost:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    # The node's name, which would otherwise change with every new container.
    hostname: watchpost
    environment:
      CAMERA_URL: ${CAMERA_URL:?set it to a camera's rtsp:// URL}
      WATCHPOST_TOKEN: ${WATCHPOST_TOKEN:?set it to a password of 16 characters or more for the console}
    volumes:
      # A folder, because a mounted file does not follow an editor's rename.
      - ./config:/etc/watchpost:ro
      - state:/var/lib/watchpost
    ports: ["127.0.0.1:8470:8470"]
    depends_on: [mosquitto]
    restart: unless-stopped
    stop_grace_period: 15s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  mosquitto:
    image: eclipse-mosquitto:2.0
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data
    ports: ["127.0.0.1:1883:1883"]
    restart: unless-stopped

volumes:
  state:
  broker:
