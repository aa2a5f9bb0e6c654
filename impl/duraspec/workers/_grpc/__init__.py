"""Saga messages over gRPC. No module here imports the extra before it is used."""
