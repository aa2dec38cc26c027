"""Collections of problems: laws, challenges and studies, and BoxingGym's published runs."""
