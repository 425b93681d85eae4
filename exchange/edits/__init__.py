"""What an edit of the configuration does to the topics. The admin's forms and configuration files both use this."""
