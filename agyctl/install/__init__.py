"""This package has `agyctl install`, `uninstall` and `doctor`.

Start with `commands.py`. `installer.py` and `uninstaller.py` work from what `record.py` says was installed. They edit
other programs' settings through `third_party_files.py`, and reach systemd or launchd through `manager.py`. `doctor.py`
gathers `checks.py` and `system_calls.py`, and `live/` tries the real agents. All of them answer in the lines of
`report.py`.
"""
