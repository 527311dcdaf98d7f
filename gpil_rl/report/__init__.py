"""`gpil report`: run folders in; a page, tables and curves out."""
