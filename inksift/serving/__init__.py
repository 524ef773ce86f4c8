"""The web apps: the HTTP service, the demo page and the review page."""
