"""Self-signed certificates for loopback."""

import subprocess

from berth_cli.local import programs


def self_signed(folder, name="tls", alt_name="IP:127.0.0.1", subject=None):
    """The certificate's file, which is also its own authority, and the key's."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    details = f"-subj {subject or f'/CN={name}'} -addext subjectAltName={alt_name}"
    command = f"{request} {details} -keyout {name}.key -out {name}.crt".split()
    openssl = programs.find("openssl")
    subprocess.run([openssl, *command], cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.crt", folder / f"{name}.key"
