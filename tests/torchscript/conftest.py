import torch

collect_ignore_glob = [] if hasattr(torch.jit, "script") else ["*"]
