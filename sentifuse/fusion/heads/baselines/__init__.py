"""The heads that GCMN and MCAF are compared with."""
