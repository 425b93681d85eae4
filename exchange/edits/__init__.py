"""What an edit of the configuration does to the topics. Forms and files all ask here."""
