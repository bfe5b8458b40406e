# DATA=/folder/with/job.json docker compose -f deploy/container/compose.yaml up
# Both containers run as one user and see the data at one path. Neither needs a larger /dev/shm.
services:
  daemon:
    build: {context: ../.., dockerfile: deploy/container/Dockerfile}
    image: seedfeed:0.2.0
    restart: unless-stopped
    network_mode: none
    volumes: &volumes
      - socket:/run/seedfeed
      - ${DATA:?set DATA to the dataset's folder}:/data:ro
  trainer:  # Put your own image and command here.
    image: seedfeed:0.2.0
    command: [seedfeed, run, /data/job.json]
    healthcheck: {disable: true}
    depends_on:
      daemon: {condition: service_healthy}
    volumes: *volumes
volumes:
  socket:
