-- Argo CD's health check for PgCluster, PgOperation and PgBackup. It runs in Lua 5.1, with no standard library.

---@class Condition
---@field type string
---@field status "True"|"False"|"Unknown"
---@field message string?

local status = obj.status or {}

---@type table<string, Condition>
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

---@param name string
---@return boolean
local function holds(name)
  return conditions[name] ~= nil and conditions[name].status == "True"
end

---@param health "Healthy"|"Progressing"|"Degraded"|"Suspended"
---@param name string the condition that explains it
---@return {status: string, message: string}
local function because(health, name)
  return { status = health, message = (conditions[name] or {}).message or "" }
end

if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The operator has not seen this generation yet." }
elseif obj.kind == "PgOperation" or obj.kind == "PgBackup" then
  if holds("Failed") then
    return because("Degraded", "Failed")
  end
  return because(holds("Complete") and "Healthy" or "Progressing", "Complete")
elseif obj.spec.paused then
  return { status = "Suspended", message = "spec.paused is true." }
elseif holds("Stalled") then
  return because("Degraded", "Stalled")
elseif holds("Ready") then
  -- A change that waits for the maintenance window must not hold a sync up for days.
  return because("Healthy", holds("ChangesPending") and "ChangesPending" or "Ready")
end
return because("Progressing", "Ready")
