"""What a new client needs: its secret in a file, the lines that connect it, and the Agent Skill."""
