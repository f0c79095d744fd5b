"""The `midharness` command."""


def main() -> None:
    from midharness.cli.commands import app
    from midharness.core.allocator import let_idle_threads_sleep
    from midharness.core.reporting import user_facing

    let_idle_threads_sleep()
    with user_facing():
        app()
