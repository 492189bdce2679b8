"""What joins the other packages: params.yaml, the stages that DVC runs, and the commands."""
