"""`agyctl web` serves the review page. It is a client of the daemon, and renders all HTML itself.

Read it in this order:

1. `serving.py` opens the port and the browser, and `access.py` decides who may come in.
2. `routes.py` lists the requests. `views.py` answers those that read, and `actions.py` those that change something.
3. `reading_order.py` and `timeline.py` lay out the first screen. Both are pure.
4. `changes.py` finds the files that are still to be read, and `patches.py` turns one into lines, with
   `highlighting.py`.
5. `notes.py` stores drafts and marks, and `rendering.py` fills in `templates/`, where others' text stays text.
6. `static/page.js` fetches that HTML with the credential, and keeps it current.
"""
