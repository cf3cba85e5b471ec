"""Stand-ins on loopback for all that the doctor asks: the web service, the proxy and the DNS resolver."""

import http.server
import socketserver
import threading

import dns.message
import dns.rcode
import dns.rrset


class _Served:
    def start(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def close(self):
        self.shutdown()
        self.server_close()


class Resolver(_Served, socketserver.UDPServer):
    """Answers from `records`, which has each name's TXT records. With None there, it fails."""

    def __init__(self):
        self.records = {"example.com": ["v=spf1 mx -all"], "_dmarc.example.com": ["v=DMARC1; p=reject"]}
        super().__init__(("127.0.0.1", 0), None)
        self.start()

    def finish_request(self, request, client):
        query = dns.message.from_wire(request[0])
        name, reply = query.question[0].name, dns.message.make_response(query)
        if texts := (self.records or {}).get(name.to_text(omit_final_dot=True)):
            reply.answer.append(dns.rrset.from_text(name, 60, "IN", "TXT", *(f'"{text}"' for text in texts)))
        else:
            reply.set_rcode(dns.rcode.SERVFAIL if self.records is None else dns.rcode.NXDOMAIN)
        request[1].sendto(reply.to_wire(), client)


class Site(_Served, socketserver.TCPServer):
    """Answers from `pages`, which has each path's status and body."""

    def __init__(self, tls=None):
        self.pages = pages = {"/health": (200, "ok\n")}

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = pages.get(self.path, (404, ""))
                self.send_response(status)
                self.send_header("Location", "/login?next=x" if status == 302 else "")
                self.end_headers()
                self.wfile.write(body.encode())

        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.start()


class Doctor:
    """Runs the command against a site and a resolver that are in order until a test changes them."""

    def __init__(self, shop):
        self.shop, self.site, self.resolver = shop, Site(), Resolver()
        self.bind = self.site.address

    def settings(self, **overrides):
        return {
            "base_url": f"http://{self.site.address}",
            "bind": self.bind,
            "resolver": self.resolver.address,
        } | overrides

    def run(self, *args, **overrides):
        result = self.shop.cli("doctor", *args, **self.settings(**overrides))
        assert (result.returncode, result.stderr) == ("PROBLEM" in result.stdout, ""), result.stderr
        assert "broke off" not in result.stdout, result.stdout
        return result.stdout

    def problems(self, *args, **overrides):
        return "\n".join(line for line in self.run(*args, **overrides).splitlines() if line.startswith("PROBLEM"))

    def close(self):
        self.site.close()
        self.resolver.close()
