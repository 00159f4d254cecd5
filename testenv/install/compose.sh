conda docker-compose=5.5.1
