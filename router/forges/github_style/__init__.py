"""What GitHub and Gitea share, since Gitea copies GitHub's webhooks and API."""
