"""Keeps an example's requests on this machine. Every Python that an example starts loads it."""

import os
import socket

PORT = "BOXLAB_DOCS_PORT"
_ROUTES = {
    "/chat/completions": "/v1/chat/completions",
    "/responses": "/v1/responses",
    "/evaluate": "/v1/chat/completions",
    "/models": "/v1/models",
}


def divert(replace):
    """Providers and graders become the scripted server, and no other host can be looked up."""
    import httpx2

    send, direct = httpx2.HTTPTransport.handle_request, httpx2.HTTPTransport(verify=False)
    look_up = socket.getaddrinfo

    def handle_request(self, request):
        for ending, path in _ROUTES.items():
            if request.url.path.endswith(ending):
                request.url = httpx2.URL(f"http://127.0.0.1:{os.environ[PORT]}{path}")
        return send(direct, request)

    def getaddrinfo(host, *arguments, **keys):
        if host not in (None, "localhost", "127.0.0.1", "::1", socket.gethostname()):
            raise socket.gaierror(f"An example in the docs may not reach {host}")
        return look_up(host, *arguments, **keys)

    replace(httpx2.HTTPTransport, "handle_request", handle_request)
    replace(socket, "getaddrinfo", getaddrinfo)


if __name__ == "sitecustomize" and PORT in os.environ:
    divert(setattr)
