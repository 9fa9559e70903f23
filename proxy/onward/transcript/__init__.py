"""A conversation in no API's terms: messages, steps, who said what, the digest chain and token counts."""
