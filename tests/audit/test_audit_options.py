import pandas as pd
import pytest

from miaforge import InputError
from miaforge.commands.audit import AuditOptions


def test_suspects_may_be_a_frame_without_unseen_documents():
    docs = pd.DataFrame({"text": ["One text.", "Another."]})
    assert AuditOptions(docs, model="model", output="run").docs is docs
    with pytest.raises(InputError, match="--shots needs --unseen"):
        AuditOptions(docs, model="model", output="run", shots=docs)
