-- Why nothing more is sent to the receiver's URL; null while it is enabled
ALTER TABLE stored_receivers ADD COLUMN disabled_reason VARCHAR;

-- A digest for each recipient that has accepted an alert which is still pending for others
ALTER TABLE stored_deliveries ADD COLUMN receipts VARCHAR[];
