"""`python -m headrace.ray`: replicas on this machine, in a Ray of their own."""

import argparse
import ipaddress
import os
import re
import signal
import socket
import sys
from dataclasses import replace
from typing import Any

from .._files import find_model
from ._settings import read_settings


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m headrace.ray",
        usage="%(prog)s MODEL [options] [options of 'headrace serve']",
        description="Serve a model from several replicas on this machine, behind one address.",
        allow_abbrev=False,
    )
    parser.add_argument("model", metavar="MODEL", help="a GGUF file, a Hugging Face folder or a hub name")
    parser.add_argument("--replicas", type=int, default=2, metavar="N", help="default 2")
    parser.add_argument("--cpus", type=int, metavar="N", help="threads of each; default: an equal share")
    parser.add_argument("--gpus", type=float, metavar="N", help="cards of each; default 1 if there are enough, or 0")
    parser.add_argument("--host", default="127.0.0.1", help="default 127.0.0.1")
    parser.add_argument("--port", type=int, default=8080, help="default 8080")
    arguments, options = parser.parse_known_args()
    if arguments.model != sys.argv[1]:  # it may be the value of an option that only the server knows
        parser.error("MODEL must come first")
    if arguments.replicas < 1 or not 0 < arguments.port < 65536:
        parser.error("--replicas must be at least 1, and --port from 1 to 65535")
    return arguments, options


def check_address(host: str, port: int, has_key: bool) -> str:
    """Gives the address that a name stands for. Serve would try a busy port again and again."""
    try:
        family, *_, place = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        socket.create_server((str(place[0]), port), family=family).close()
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    if not has_key and not ipaddress.ip_address(place[0]).is_loopback:
        print("Warning: anyone who can reach this machine can use the server; set --api-key.", file=sys.stderr)
    return str(place[0])


def deploy(serve: Any, application: Any) -> None:
    """Serve's own error names only the deployments, and leaves a server's reason among pages of tracebacks."""
    try:
        serve.run(application, name="headrace")
    except RuntimeError:
        for found in serve.status().applications.values():
            for deployment in found.deployments.values():
                if reason := re.search(r"the server ended with status -?\d+: (?:headrace: )?(.+)", deployment.message):
                    raise RuntimeError(f"a replica did not start: {reason[1]}") from None
        raise


def serve_here(arguments: argparse.Namespace, options: list[str]) -> None:
    processors = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cpus = max(1, processors // arguments.replicas) if arguments.cpus is None else arguments.cpus
    args = {"model": arguments.model, "replicas": arguments.replicas, "cpus": cpus, "gpus": arguments.gpus or 0}
    settings = read_settings(args | {"options": options})
    address = check_address(arguments.host, arguments.port, settings.keys is not None)
    if address != arguments.host:
        settings = replace(settings, options=[*settings.options, "--allow-host", arguments.host])
    find_model(arguments.model)  # so that a download shows, and a slip in the name is told at once

    # Ray's own ports run any code that they are sent, and this is the switch that keeps them on loopback.
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DEDUP_LOGS", "0")  # it would take the lines of two requests for one
    os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "20")  # thrice 5 is too short on a busy machine
    from ._deployments import bind  # first, since it says what to install

    import ray  # isort: skip

    ray.init("local", num_cpus=cpus * settings.replicas, include_dashboard=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cards = ray.cluster_resources().get("GPU", 0)
        if arguments.gpus is None:
            settings = replace(settings, gpus=int(cards >= settings.replicas))
        if settings.gpus * settings.replicas > cards:
            raise ValueError(f"the replicas need {settings.gpus * settings.replicas:g} cards, and Ray sees {cards:g}")
        # Below that level, Serve's proxy writes that a client has left after nearly every reply.
        ray.serve.start(http_options={"host": address, "port": arguments.port}, logging_config={"log_level": "WARNING"})
        deploy(ray.serve, bind(settings))
        print(f"Ready at http://{f'[{address}]' if ':' in address else address}:{arguments.port}", file=sys.stderr)
        while True:
            signal.pause()
    except KeyboardInterrupt:
        ray.serve.shutdown()  # which lets the requests in hand finish
    except ray.exceptions.RayError as error:
        raise RuntimeError(f"{error}\nRay itself failed; if this machine is very busy, try again") from None
    finally:
        ray.shutdown()


if __name__ == "__main__":
    try:
        serve_here(*parse())
    except (ImportError, OSError, RuntimeError, ValueError) as failure:
        sys.exit(f"headrace: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
