"""The daemon. An event travels kafka -> events -> ingest -> join -> publish -> web."""
