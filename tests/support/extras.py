"""Reading and editing what a JSON model file holds beyond XGBoost's format."""

import json


def extras_in(raw):
    return json.loads(json.loads(raw)["learner"]["attributes"]["lumenboost_extras"])["model"]


def with_edited_extras(raw, edit):
    document = json.loads(raw)
    attributes = document["learner"]["attributes"]
    stored = json.loads(attributes["lumenboost_extras"])
    edit(stored["model"])
    attributes["lumenboost_extras"] = json.dumps(stored)
    return bytearray(json.dumps(document).encode())
