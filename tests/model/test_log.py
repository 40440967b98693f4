from filebell.model.log import log


def test_any_handler_gets_one_line_of_text_without_secrets(caplog):
    log.warning("%s: %s", "sftp://me:hunter22@host/100%d", "a\nb\x1b[2J\udcf1")
    assert caplog.messages == [r"sftp://me:***@host/100%d: a\nb\x1b[2J\udcf1"]
