"""The page. Nothing here imports torch until a model loads, so that the page is up first."""
