"""The samples that do not simply run as written and exit with 0. Keys are patterns of commands."""

from tests.manual import checks

CHANGED = {
    # pattern: (what runs in its place, why)
    r"^docker compose exec (api (?=berth )|postgres (?=psql )|demo-cluster (?=kubectl ))": (
        "",
        "the tests need no Docker, so the command runs beside `berth up --demo`",
    ),
    r"^helm (install|upgrade)((?s:.*?))(?: --reuse-values(.*))?$": (
        r"helm template\2\3",
        "the demo cluster runs no containers, so the chart is only rendered",
    ),
    r"^(pg_restore .*)\$BERTH_DATABASE_URL": (
        r"createdb restored && \1restored",
        "the reader's variable names an empty database by then",
    ),
    r"^(kubectl label clusterrole) berth-reader": (
        r"\1 --dry-run=server system:basic-user",
        "the demo does not install Berth's roles",
    ),
    r"^(berth topology crd \| kubectl apply)": (
        r"\1 --dry-run=server",
        "the demo has the resource already, and its kubelets are writing to it",
    ),
}

NOT_RUN = {
    # pattern: (what is checked, why)
    r"^(\w+=\S+ )*docker compose ": (checks.compose_knows_it, "it needs a Docker engine"),
    r"^docker (build|push) ": (checks.its_files_exist, "it needs a Docker engine and a registry"),
    r"^make ": (checks.the_target_exists, "it is this test suite, this demo, or a long run"),
    r"^(\w+=\S+ )*(\.venv/bin/)?pytest ": (checks.its_files_exist, "it is this test suite"),
    r"^(\.venv/bin/)?python -m tests\.": (checks.the_module_has_its_flags, "it runs for minutes"),
    r"^pip install \.(\s|$)": (checks.the_package_has_berth, "tests/deploy installs the wheel"),
    r"^berth up\b": (checks.berth_parses_it, "it needs your cluster; tests/e2e runs it on one"),
    r"^berth (topology scan|run topology-updater --role node)": (
        checks.berth_parses_it,
        "it needs a kubelet; tests/topology runs it beside a stand-in",
    ),
}

BLOCKS_NOT_RUN = {
    # how the block begins: why
    "Kubernetes ── node-watcher": "it is a diagram",
    "services/berth_*/": "it is a map of the folders",
    "api:\n  enabled: true": "it configures Gthulhu, which needs a sched_ext kernel",
}

# Their answer is no, so they exit with 1.
ANSWER_NO = (
    r"^berth (drain highmem-c1|vm examples/|replay --config|simulate examples/cluster)",
    r"\| berth simulate - ",
    r"^(kubectl )?berth pending",
    r"^berth plan add",
)

# They follow events for ever, and are stopped at the first.
FOLLOWERS = (r"^berth watch", r"^curl -N ")

# They keep running for the rest of their page.
SERVICES = (r"^berth run ",)

# Their output follows the demo's workload, so figures and generated names in it may differ.
LIVE = (
    r"^(kubectl )?berth (why|pending|fit|drain|plan|strategy show) ",
    r"^berth capacity",
    r"^berth history -n tutorial ",
)
