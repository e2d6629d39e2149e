"""One file for each check. Each defines `CHECK`, which `envs.health.registry` lists."""
