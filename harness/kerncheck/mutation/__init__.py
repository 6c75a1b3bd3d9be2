"""`kerncheck mutate`: small changes to a kernel, and whether its cases notice them."""
