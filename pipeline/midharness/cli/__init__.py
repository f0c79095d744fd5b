"""The `midharness` command."""


def main() -> None:
    from midharness.cli.commands import app
    from midharness.cli.reporting import user_facing
    from midharness.core.allocator import let_idle_threads_sleep

    let_idle_threads_sleep()
    with user_facing():
        app()
