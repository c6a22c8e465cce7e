"""What every fitted model can do: predict, summarise, draw and save."""
