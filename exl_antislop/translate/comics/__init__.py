"""Comics: finding a chapter's pages, saving their translations, lettering and export."""
