"""Small models of protocols, checked in every state that they can reach."""
