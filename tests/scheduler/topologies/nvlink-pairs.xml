<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" allowed_cpuset="0x1" allowed_nodeset="0x1" gp_index="1">
    <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="2"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="3"/>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-00]" gp_index="4">
      <object type="PCIDev" pci_busid="0000:00:10.0" pci_type="0302 [10de:1db1] [10de:1212] a1" gp_index="10">
        <object type="OSDev" name="nvml0" subtype="NVML" osdev_type="1" gp_index="20"/>
      </object>
      <object type="PCIDev" pci_busid="0000:00:11.0" pci_type="0302 [10de:1db1] [10de:1212] a1" gp_index="11">
        <object type="OSDev" name="nvml1" subtype="NVML" osdev_type="1" gp_index="21"/>
      </object>
      <object type="PCIDev" pci_busid="0000:00:12.0" pci_type="0302 [10de:1db1] [10de:1212] a1" gp_index="12">
        <object type="OSDev" name="nvml2" subtype="NVML" osdev_type="1" gp_index="22"/>
      </object>
      <object type="PCIDev" pci_busid="0000:00:13.0" pci_type="0302 [10de:1db1] [10de:1212] a1" gp_index="13">
        <object type="OSDev" name="nvml3" subtype="NVML" osdev_type="1" gp_index="23"/>
      </object>
    </object>
  </object>
  <distances2hetero nbobjs="4" kind="25" name="NVLinkBandwidth">
    <indexes length="36">OSDev:20 OSDev:21 OSDev:22 OSDev:23 </indexes>
    <u64values length="72">1000000 0 0 50000 0 1000000 50000 0 0 50000 1000000 0 50000 0 0 1000000 </u64values>
  </distances2hetero>
</topology>
