<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0os_index="0" allowed_cpuset="0x1" allowed_nodeset="0x1" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
<object type="NUMANode" os_index="0" local_memory="1024" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="PU" os_index="0" cpusype="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-11]">
<object type="PCIDev" pci_busid="0000:10:00.0" pci_type-"0302 [10de:20b0] [0000:0000] a1">
<6,7,8,9,10,11,12,13,14,15],"exclusive":false,"display":false,"links":["NV12","X"],"pcie":["?","X"]}],
 "simulated":true,"cpus":[5,1,2,3,4,5,6,7,8,11:00.0" pci_type="8969 [10de:20b0] [0000:0000] a1"/>
</object>
</object>
</topology>
