"""Write the generated pages to docs/reference."""

from docs.generate_reference.pages import write_pages

write_pages()
